name: trajectory
