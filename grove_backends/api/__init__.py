"""The five kinds, their names and labels, and the rules that admit them."""
