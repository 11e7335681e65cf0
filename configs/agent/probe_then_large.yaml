name: probe_then_large
