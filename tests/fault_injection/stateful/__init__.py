"""The stages with a dedupe, a window and a join. They have their own topics, which no injector recreates or seeks."""
