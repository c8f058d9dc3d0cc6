"""The jobs that users ask for, one to a module, and the steps that they share."""
