"""How to compute on a CPU: templates for the heavy operators, and one schedule for the rest."""
