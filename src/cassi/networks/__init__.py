"""LADE-DUN and DGSAN as plain torch modules."""
