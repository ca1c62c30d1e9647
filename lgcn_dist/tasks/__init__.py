"""What is learned: the targets, the loss, the scores and the columns of a prediction."""
