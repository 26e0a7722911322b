"""A model whose large factors are absorbed: their effects are solved for, and their Hessian is never formed."""
