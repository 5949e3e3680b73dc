"""The model of the CPU that code is planned and compiled for, and its detection on the host."""
