name: expectimax
