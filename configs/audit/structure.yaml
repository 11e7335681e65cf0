name: structure
