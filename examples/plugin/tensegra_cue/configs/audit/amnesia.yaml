name: amnesia
microstep: 1
