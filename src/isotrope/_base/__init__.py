"""What every other package needs: errors, options, layouts, memory limits and threads."""
