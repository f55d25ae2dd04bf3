"""What every other package needs: errors, options, layouts, atomic writes and threads."""
