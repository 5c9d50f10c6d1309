"""Trained policies: pytrees that turn raw observations into actions."""
