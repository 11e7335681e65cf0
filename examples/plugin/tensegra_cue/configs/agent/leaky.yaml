name: leaky
width: 32
