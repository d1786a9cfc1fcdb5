"""Each asset as a plain function, from its upstream files to its own."""
