"""The calls of the routes other than `infer`, each as the `infer` body that steps were written for."""
