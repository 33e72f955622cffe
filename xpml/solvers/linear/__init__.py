"""Linear and logistic fits. `plan` chooses the routes, and `check` judges what they propose."""
