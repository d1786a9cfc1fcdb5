"""From files of prices, as vendors write them, to an adjusted series for each subject."""
