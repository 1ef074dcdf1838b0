"""Work that is done once: choosing the stages for a tool under a guard's settings and policy."""
