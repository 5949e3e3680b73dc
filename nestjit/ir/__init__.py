"""The IR itself: types, attributes, index algebra, ops and errors. It knows no op by name."""
