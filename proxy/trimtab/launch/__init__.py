"""What `trimtab run` needs: pointing an agent at a proxy, running both, and saying what it cost."""
