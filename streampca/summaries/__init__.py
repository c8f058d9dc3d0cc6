"""What a pass remembers: add a block, merge with another, give a spectrum. Pure mathematics."""
