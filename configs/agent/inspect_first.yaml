name: inspect_first
