"""What a running submit keeps in the store, for other terminals and for other submits."""
