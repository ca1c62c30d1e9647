"""The parts of `report`: the cards of its page, and their layout."""
