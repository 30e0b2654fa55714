"""Long series reduced to what a chart can draw."""
