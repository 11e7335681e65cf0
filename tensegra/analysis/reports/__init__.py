"""The HTML report: what it says of each kind of folder, and the page. `tensegra report` is the public interface."""
