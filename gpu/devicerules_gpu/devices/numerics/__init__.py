"""The primitives that come from numerical libraries: factorisations, scans, the FFT and special functions."""
