name: capacity
