"""The Streamlit page and its canvas component. No arithmetic here."""
