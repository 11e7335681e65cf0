name: reuse_by_key
