"""An active inference agent that gates the actions of another agent."""
