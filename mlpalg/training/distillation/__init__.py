"""Knowledge distillation (Hinton, Vinyals and Dean): training a small student network on a teacher's outputs."""
