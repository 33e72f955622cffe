"""Optimisers that know no model: they see a cost and its gradient, or a step on a mini-batch."""
