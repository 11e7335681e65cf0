name: always_large
