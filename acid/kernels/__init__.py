"""What a task runs. Arrow in, Arrow out."""
