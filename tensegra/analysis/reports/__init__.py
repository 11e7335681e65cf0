"""The HTML report: what it says of each kind of folder, the replay behind its episode viewer, and the page.

Only the replay imports torch, and only once there is an episode to play. `tensegra report` is the public interface.
"""
