from pathlib import Path

found = {str(path): path.read_text() for path in Path().glob("*/**/*") if path.is_file()}
wanted = ["txt/May notes.txt", "txt/-rf.txt", "log/.hidden.log", "log/a*b.LOG", "csv/db.2024.csv"]
assert found == {f"sorted/{name}": f"{name[4:]}\n" for name in wanted}, found
