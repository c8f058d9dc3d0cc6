"""The parts of scripts/fault_trial.py."""
