name: returns
