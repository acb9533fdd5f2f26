"""Our two servers, the dashboard's and NNI's: how they are started and found, and who may call them."""
