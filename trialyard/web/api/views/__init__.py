"""Each view gives one reply of the API as plain data, so that a report can hold the same replies."""
