"""`make results`: the experiments that the manual's figures come from, and the tables that they give."""
