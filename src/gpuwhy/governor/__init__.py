"""The clock model: kernel cost, governor simulation, power and calibration."""
