"""A rule-based spaCy pipeline, which needs no download."""

import spacy


def save_pipeline(folder, pos=True, entities=True):
    """Numbers are NUM, all else is NOUN, and there are two entities."""
    nlp = spacy.blank("xx")
    if pos:
        ruler = nlp.add_pipe("attribute_ruler")
        ruler.add([[{"IS_DIGIT": False}]], {"POS": "NOUN"})
        ruler.add([[{"IS_DIGIT": True}]], {"POS": "NUM"})
    if entities:
        patterns = [{"label": "FAC", "pattern": "Oak Mill"}, {"label": "TOOL", "pattern": "saw"}]
        nlp.add_pipe("entity_ruler").add_patterns(patterns)
    nlp.to_disk(folder)
    return folder
