"""The evidence for a fit, as one document that renders to HTML or Markdown."""
