"""What the controller and the stage processes say to each other. Standard library only."""
