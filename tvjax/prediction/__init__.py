"""The next round's minimizer, from the answers to the last ones. A prediction may be wrong."""
