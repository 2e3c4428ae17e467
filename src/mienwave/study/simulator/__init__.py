"""Write simulated studies with known ground truth."""
