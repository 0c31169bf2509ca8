"""What all reports share: names, masking, lines in the terminal and the page's style."""
