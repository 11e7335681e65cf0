"""First names that are one token each, after a space, for the tokenizers of GPT-2 and SmolLM2."""

_TEXT = """
Aaron Abraham Adam Adrian Alan Albert Alex Alfred Ali Allen Amanda Amy Andrea Andrew Andy Angela Ann Anthony
Antonio Arnold Arthur Ashley Barbara Barry Ben Bernard Beth Betty Bill Bob Brad Brian Bruce Carl Carol Catherine
Charles Charlie Charlotte Chris Claire Clara Colin Craig Dan Dave David Deborah Dennis Diana Diane Donald Dorothy
Doug Duncan Edgar Edmund Edward Eleanor Elizabeth Ellen Emily Emma Eric Ernest Eugene Eva Eve Francis Frank Fred
Gabriel Gary Geoff George Gerald Gilbert Glenn Gordon Graham Greg Hannah Hans Harold Harriet Harry Helen Henry
Herbert Howard Hugh Hugo Ian Isaac Ivan Jack Jacob Jake James Jamie Jane Jason Jay Jean Jeff Jennifer Jenny Jeremy
Jerry Jesse Jessica Jill Jim Joan Joe John Jon Joseph Josh Joyce Juan Judith Judy Julia Julie Justin Karen Karl
Kate Katherine Katie Keith Kelly Ken Kevin Kim Kurt Larry Laura Lauren Lawrence Leo Leslie Lily Linda Lisa Louis
Lucas Lucy Luis Luke Lynn Marc Margaret Maria Marie Mario Mark Martha Martin Mary Matt Maurice Max Maya Melissa
Michael Michelle Mike Molly Nancy Nathan Neil Nicholas Nick Nicole Noah Norman Oliver Oscar Otto Patricia Patrick
Paul Pedro Peter Phil Pierre Rachel Ralph Ray Rebecca Richard Rick Robert Robin Roger Ron Rosa Roy Russell Ruth
Ryan Sally Sam Sandra Sara Scott Sean Sharon Simon Sophie Stanley Stephen Steve Stuart Sue Susan Ted Teresa Terry
Theodore Thomas Tim Todd Tom Tony Victor Vincent Walter Wayne William
"""
NAMES = tuple(_TEXT.split())
