"""The frozen reference: building it, storing it, and mapping a query onto it."""
