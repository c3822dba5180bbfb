"""ROOT's ``TTree::Draw`` language, evaluated on whole blocks of events."""
