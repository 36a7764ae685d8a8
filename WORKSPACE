workspace(name = "noisyjax_workspace")
